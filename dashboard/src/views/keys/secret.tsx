import type { JSX } from "preact";
import type { MadeKey } from "../../api/accounts";
import { Panel } from "../../parts/basics";
import { quoted, Snippet } from "../../parts/snippet";
import { t, term } from "../../words";

export function Secret({ made, close }: { made: MadeKey; close: () => void }): JSX.Element {
  const { name, tenant, key, url } = made;
  return (
    <Panel title={t("The key {name} of {tenant}", { name, tenant })} wide>
      <p class="banner notice" role="status">
        {t("Copy it now. Only its hash is kept, so it cannot be shown again.")}
      </p>
      <Snippet label={term("dimension", "key")} text={key} />
      <Snippet
        label={t("For Claude Code")}
        text={`export ANTHROPIC_BASE_URL=${quoted(url)}\nexport ANTHROPIC_AUTH_TOKEN=${quoted(key)}`}
      />
      <Snippet label={t("Where its holder sees their usage")} text={`${url}/weir/`} />
      <button type="button" class="primary" onClick={close}>
        {t("I have copied it")}
      </button>
    </Panel>
  );
}
