import type { JSX } from "preact";

type Props<Name> = { options: [name: Name, label: string][]; chosen: Name; choose: (name: Name) => void };

/** One of a few. */
export function Choice<Name extends string>({ options, chosen, choose }: Props<Name>): JSX.Element {
  return (
    <span class="choice">
      {options.map(([name, label]) => (
        <button key={name} type="button" aria-pressed={name === chosen} onClick={() => choose(name)}>
          {label}
        </button>
      ))}
    </span>
  );
}
