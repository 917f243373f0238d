import type { ComponentChildren } from "preact";
import { useErrorBoundary } from "preact/hooks";
import { t } from "../words";
import type { Children } from "./basics";

/** A fault in one view leaves the others within reach. */
export function Guard({ children }: Children): ComponentChildren {
  // Preact calls this as a method, which the browser's own function refuses.
  const [error, reset] = useErrorBoundary((fault) => reportError(fault));
  if (!error) return children;
  return (
    <p class="empty" role="alert">
      {t("This view failed: {message}", { message: String(error) })}{" "}
      <button type="button" onClick={reset}>
        {t("Try again")}
      </button>
    </p>
  );
}
