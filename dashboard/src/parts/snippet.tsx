import type { JSX } from "preact";
import { useRef, useState } from "preact/hooks";
import { t } from "../words";

/** As one word of a shell's command. */
export function quoted(text: string): string {
  return /^[\w./:-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;
}

/** Text to paste elsewhere. */
export function Snippet({ label, text }: { label: string; text: string }): JSX.Element {
  const [result, setResult] = useState<"Copied" | "Selected: press Ctrl-C" | null>(null);
  const box = useRef<HTMLPreElement>(null);
  const copy = async () => {
    try {
      await navigator.clipboard.writeText(text);
      setResult("Copied");
    } catch {
      // Only https and localhost have a clipboard.
      if (box.current) getSelection()?.selectAllChildren(box.current);
      setResult("Selected: press Ctrl-C");
    }
  };
  return (
    <figure class="snippet" aria-label={label}>
      <figcaption class="note">{label}</figcaption>
      <pre ref={box}>{text}</pre>
      <button type="button" onClick={copy} onBlur={() => setResult(null)}>
        {t(result ?? "Copy")}
      </button>
    </figure>
  );
}
