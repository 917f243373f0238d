import type { JSX } from "preact";
import { isChinese, prefer, preferences } from "../state/preferences";
import { t } from "../words";

export function Preferences(): JSX.Element {
  const isDark = preferences.theme === "dark";
  return (
    <>
      <button
        type="button"
        lang={isChinese() ? "en" : "zh-Hans"}
        onClick={() => prefer("language", isChinese() ? "en" : "zh")}
      >
        {isChinese() ? "EN" : "中文"}
      </button>
      <button
        type="button"
        class="theme"
        aria-label={t("Dark theme")}
        aria-pressed={isDark}
        onClick={() => prefer("theme", isDark ? "light" : "dark")}
      />
    </>
  );
}
