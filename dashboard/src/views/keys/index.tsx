import type { JSX } from "preact";
import { useState } from "preact/hooks";
import type { ChangedKey, Key, Keys, MadeKey } from "../../api/accounts";
import { SELDOM_MS, useApi } from "../../api/poll";
import { Await, Panel } from "../../parts/basics";
import { t } from "../../words";
import { Budgets } from "./budgets";
import { ChangeKey, MakeKey, RevokeKey } from "./forms";
import { KeyList } from "./list";
import { Secret } from "./secret";
import { MonthStatement } from "./statement";

type Task =
  | { kind: "make" }
  | { kind: "change" | "revoke"; of: Key }
  | { kind: "made"; made: MadeKey }
  | { kind: "done"; text: string; warning: string | null };

export function KeysView(): JSX.Element {
  const [task, setTask] = useState<Task | null>(null);
  const [revision, setRevision] = useState(0);
  // The whole list is megabytes at 10,000 keys, so it is read seldom, and after each change.
  const loaded = useApi<Keys>("keys?all=true", SELDOM_MS, { revision });
  const finish = (next: Task | null) => {
    setTask(next);
    setRevision((old) => old + 1);
  };
  // A change that got no answer may still have been made.
  const close = () => finish(null);
  const done = ({ name, state, warning }: ChangedKey) => {
    const text = t(state === "revoked" ? "The key {name} is revoked." : "The key {name} is changed.", {
      name,
    });
    finish({ kind: "done", text, warning });
  };
  // A secret is shown only once, so nothing may replace it until its reader is done.
  const isLocked = task?.kind === "made";
  const warning = task?.kind === "made" ? task.made.warning : task?.kind === "done" && task.warning;
  const make = (
    <button
      type="button"
      class="primary"
      disabled={isLocked || !loaded.data}
      onClick={() => setTask({ kind: "make" })}
    >
      {t("New key")}
    </button>
  );
  return (
    <>
      {warning && (
        <p class="banner warning wide" role="alert">
          {t("The gateway warns: {message}", { message: warning })}
        </p>
      )}
      {task?.kind === "done" && (
        <p class="banner good wide" role="status">
          {task.text}
        </p>
      )}
      {task?.kind === "make" && (
        <MakeKey
          isFirst={!loaded.data?.requires_keys}
          close={close}
          done={(made) => finish({ kind: "made", made })}
        />
      )}
      {task?.kind === "made" && <Secret made={task.made} close={close} />}
      {task?.kind === "change" && (
        <ChangeKey key={task.of.created_at} of={task.of} close={close} done={done} />
      )}
      {task?.kind === "revoke" && (
        <RevokeKey key={task.of.created_at} of={task.of} close={close} done={done} />
      )}
      <Panel title={t("Keys")} note={make} wide>
        <Await loaded={loaded}>
          {(list) => <KeyList list={list} isLocked={isLocked} begin={(kind, of) => setTask({ kind, of })} />}
        </Await>
      </Panel>
      <Budgets />
      <MonthStatement />
    </>
  );
}
