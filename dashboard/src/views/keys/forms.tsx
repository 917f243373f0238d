// Making, changing and revoking a key.

import type { JSX } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { type ChangedKey, type Key, type MadeKey, pathOf } from "../../api/accounts";
import { type Answer, type Failure, NO_ANSWER, write } from "../../api/ask";
import { type Children, explained, Panel } from "../../parts/basics";
import { t, term } from "../../words";
import { changedTerms, type Field, TermFields } from "./terms";

type Ends<T> = { close: () => void; done: (answer: T) => void };
type FormProps<T> = Children &
  Ends<T> & { title: string; action: string; send: (field: Field) => Promise<Answer<T>> };

function refusal(failure: Failure): string {
  if (failure.code === "read_only")
    return t("Nothing was changed: this token may only read. Changing keys needs the admin token.");
  return failure.status === NO_ANSWER
    ? t("The gateway did not answer, so the change may or may not have been made. Check the list.")
    : explained(failure);
}

function Form<T>({ title, action, send, close, done, children }: FormProps<T>): JSX.Element {
  const [{ isSending, failure }, setState] = useState<{ isSending?: boolean; failure?: Failure }>({});
  const form = useRef<HTMLFormElement>(null);
  // With no field to fill, Enter must not confirm by accident.
  useEffect(() => form.current?.querySelector<HTMLElement>("input, button[type=button]")?.focus(), []);
  const submit = async (event: Event) => {
    event.preventDefault();
    const fields = new FormData(event.currentTarget as HTMLFormElement);
    setState({ isSending: true });
    const answer = await send((name) => String(fields.get(name) ?? "").trim());
    setState({ failure: answer.failure });
    if (answer.data) done(answer.data);
  };
  return (
    <Panel title={title} wide>
      <form class="form" ref={form} onSubmit={submit} onKeyDown={({ key }) => key === "Escape" && close()}>
        {children}
        {failure && (
          <p class="banner critical" role="alert">
            {refusal(failure)}
          </p>
        )}
        <p class="actions">
          <button type="submit" class="primary" disabled={isSending}>
            {action}
          </button>
          <button type="button" onClick={close}>
            {t("Cancel")}
          </button>
        </p>
      </form>
    </Panel>
  );
}

export function MakeKey({ isFirst, ...ends }: Ends<MadeKey> & { isFirst: boolean }): JSX.Element {
  const send = (field: Field) =>
    write<MadeKey>("POST", "keys", { tenant: field("tenant"), name: field("name"), ...changedTerms(field) });
  return (
    <Form title={t("New key")} action={t("Make the key")} send={send} {...ends}>
      <label>
        {term("dimension", "tenant")} <input name="tenant" required autocomplete="off" />
      </label>
      <label>
        {t("Name")} <input name="name" required autocomplete="off" />
      </label>
      <TermFields />
      {isFirst && (
        <div class="banner warning">
          <p>
            {t(
              "This is the first key. From now on every caller needs one, and those without get a 401. Revoking it does not undo that.",
            )}
          </p>
          <label class="switch">
            <input type="checkbox" required /> {t("Require a key of every caller")}
          </label>
        </div>
      )}
    </Form>
  );
}

export function ChangeKey({ of, ...ends }: Ends<ChangedKey> & { of: Key }): JSX.Element {
  const title = t("Edit the key {name} of {tenant}", { name: of.name, tenant: of.tenant });
  const send = (field: Field) => write<ChangedKey>("PATCH", pathOf(of), changedTerms(field, of));
  return (
    <Form title={title} action={t("Save")} send={send} {...ends}>
      <TermFields of={of} />
    </Form>
  );
}

export function RevokeKey({ of, ...ends }: Ends<ChangedKey> & { of: Key }): JSX.Element {
  const title = t("Revoke the key {name} of {tenant}?", { name: of.name, tenant: of.tenant });
  return (
    <Form
      title={title}
      action={t("Revoke it")}
      send={() => write<ChangedKey>("DELETE", pathOf(of))}
      {...ends}
    >
      <p>{t("It fails from its next request on. This cannot be undone.")}</p>
    </Form>
  );
}
