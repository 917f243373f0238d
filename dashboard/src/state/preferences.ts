// What belongs to the reader and not to a link: the language and the theme.

export const preferences = {
  language: recall("language") ?? (navigator.language.startsWith("zh") ? "zh" : "en"),
  theme: recall("theme") ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light"),
};

function recall(name: string): string | null {
  try {
    return localStorage.getItem(`tokenweir.${name}`);
  } catch {
    return null;
  }
}

export function isChinese(): boolean {
  return preferences.language === "zh";
}

export function applyPreferences(): void {
  document.documentElement.lang = isChinese() ? "zh-Hans" : "en";
  document.documentElement.dataset.theme = preferences.theme;
}

export function prefer(name: keyof typeof preferences, value: string): void {
  preferences[name] = value;
  applyPreferences();
  dispatchEvent(new Event("preferences"));
  try {
    localStorage.setItem(`tokenweir.${name}`, value);
  } catch {
    // Where storage is forbidden, the choice lasts until the page is closed.
  }
}
