// The developer's key, which outlasts a reload and not the tab.

const NAME = "tokenweir.key";

export function kept(): string | null {
  try {
    return sessionStorage.getItem(NAME);
  } catch {
    return null;
  }
}

export function keep(key: string | null): void {
  try {
    if (key === null) sessionStorage.removeItem(NAME);
    else sessionStorage.setItem(NAME, key);
  } catch {
    // Where storage is forbidden, the key lasts until a reload.
  }
}
