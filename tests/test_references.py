"""The manual and the config's schema, against the program."""

import json
import re
import subprocess
import tomllib
from collections.abc import Iterator
from pathlib import Path

import jsonschema
import pytest
import write_reference
from servers import MODEL, TOKENWEIR, Servers, fetch, tokenweir, wait_for

ROOT = Path(__file__).parent.parent
PAGES = {path: path.read_text() for path in [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]}
MANUAL = "\n".join(PAGES.values())
# Another program's TOML has a title after the language, which keeps it out.
EXAMPLES = re.findall(r"```toml\n(.*?)```", MANUAL, re.DOTALL)


@pytest.fixture(scope="module")
def schema() -> dict:
    return json.loads(tokenweir("schema"))


def source(folder: str) -> str:
    return "\n".join(path.read_text() for path in (ROOT / "crates/gateway/src" / folder).glob("*.rs"))


def problems(folder: Path, text: str) -> list[str]:
    (folder / "weir.toml").write_text(text)
    done = subprocess.run([TOKENWEIR, "check", "--json", folder / "weir.toml"], capture_output=True)
    return [problem["message"] for problem in json.loads(done.stdout)["problems"]]


def tables(schema: dict, node: dict, around: str = "%s") -> Iterator[tuple[str, dict]]:
    """Each table's keys, and TOML with a `%s` inside that table."""
    node = schema["$defs"][node["$ref"].split("/")[-1]] if "$ref" in node else node
    inside = around % "{%s}" if node is not schema else around
    if "properties" in node:
        yield inside, node["properties"]
        for key, child in node["properties"].items():
            yield from tables(schema, child, inside % f"{key} = %s")
    elif "items" in node:
        yield from tables(schema, node["items"], around % "[%s]")
    elif "additionalProperties" in node:
        name = node.get("propertyNames", {"enum": ["x"]})["enum"][0]
        yield from tables(schema, node["additionalProperties"], inside % f"{name} = %s")


def test_the_schema_has_the_programs_keys_and_the_manual_names_each(schema: dict, tmp_path: Path) -> None:
    jsonschema.Draft202012Validator.check_schema(schema)
    for template, keys in tables(schema, schema):
        (problem,) = problems(tmp_path, template % "0 = 1")
        assert set(problem.partition("expected one of: ")[2].split(", ")) == set(keys), template
        assert [key for key in keys if not re.search(rf"`[\w.\[]*\b{key}\b[^`\n]*`", MANUAL)] == []


def test_every_example_passes_check_and_the_schema(schema: dict, tmp_path: Path) -> None:
    assert len(EXAMPLES) > 5
    for example in EXAMPLES:
        assert problems(tmp_path, example) == [], example
        jsonschema.validate(tomllib.loads(example), schema)


@pytest.mark.parametrize(
    "text", ["observ = true", "timeouts.idle = 5", "backends = [{}]", "tenants.a.weight = 0"]
)
def test_the_schema_refuses_what_check_does(schema: dict, tmp_path: Path, text: str) -> None:
    assert problems(tmp_path, text)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(tomllib.loads(text), schema)


def test_the_metrics_page_lists_what_is_exported() -> None:
    code = source("export/metrics") + source("admin/metrics")
    exported = set(re.findall(r'\(\s*"([a-z_]+)",\s*(?:help|"[A-Z1]|[A-Z]{4})', code))
    first_cells = re.findall(r"^\| ([^|]*)\|", PAGES[ROOT / "docs/metrics.md"], re.MULTILINE)
    listed = {name.removesuffix("_total") for cell in first_cells for name in re.findall(r"`(\w+)`", cell)}
    assert len(exported) > 50
    assert exported - listed == set()
    assert [name for name in listed if f'"{name}"' not in code] == []


def test_the_generated_reference_is_up_to_date() -> None:
    stale = [path.name for path, text in write_reference.pages(TOKENWEIR).items() if text != PAGES[path]]
    assert stale == [], "run scripts/write_reference.py"


def test_the_metrics_page_has_a_running_gateways_types_and_labels(servers: Servers) -> None:
    gateway = servers.gateway(servers.sim_engine("--speed", "100"))
    chat = {"model": MODEL, "messages": [{"role": "user", "content": "Hello"}], "stream": True}
    fetch(f"{gateway.url}/v1/chat/completions", chat)
    wait_for("the request to count", lambda: "tokenweir_requests_total" in fetch(f"{gateway.admin}/metrics"))
    scrape = fetch(f"{gateway.admin}/metrics")
    rows = re.findall(r"^\| `(\w+)` \| (\w+) \|([^|]*)\|", PAGES[ROOT / "docs/metrics.md"], re.MULTILINE)
    listed = {name: (kind, set(re.findall(r"\w+", labels))) for name, kind, labels in rows}
    families = re.findall(r"^# TYPE tokenweir_(\w+) (\w+)", scrape, re.MULTILINE)
    assert len(families) > 50
    for name, kind in families:
        series = re.findall(rf"^tokenweir_{name}(?:_count)?\{{(.*)\}}", scrape, re.MULTILINE)
        labels = set(re.findall(r'(\w+)="', "".join(series)))
        # It has its other labels only while an alert fires.
        assert listed[name] == (kind, labels) or name == "alert_firing", name


def test_the_api_page_lists_every_route() -> None:
    routes = set(re.findall(r'\.route\("(/api/v1/\w+)', source("admin")))
    assert routes == set(re.findall(r"`(?:POST )?(/api/v1/\w+)", PAGES[ROOT / "docs/api.md"]))


def test_the_api_page_lists_the_route_table() -> None:
    table = set(
        re.findall(r'"(/[^"]+)"', (ROOT / "crates/types/src/route.rs").read_text().replace("{name}", "{id}"))
    )
    rows = re.findall(
        r"^\| .*", PAGES[ROOT / "docs/api.md"].partition("### What the gateway")[0], re.MULTILINE
    )
    assert len(table) > 40
    assert table == set(re.findall(r"`(/[^`]+)`", "\n".join(rows)))


def test_commands_and_their_flags_match_the_manual() -> None:
    commands = set(re.findall(r"^  ([a-z][a-z-]+)  ", tokenweir("--help"), re.MULTILINE)) - {"help"}
    assert [command for command in commands if not re.search(rf"(tokenweir |`){command}\b", MANUAL)] == []
    shell = "\n".join(re.findall(r"```sh\n(.*?)```", MANUAL, re.DOTALL)).replace("\\\n", " ")
    for command, rest in re.findall(
        r"^tokenweir ((?:control |keys )?[a-z-]+)([^#|\n]*)", shell, re.MULTILINE
    ):
        known = tokenweir(*command.split(), "--help")
        assert [flag for flag in re.findall(r" (--[a-z-]+)", rest) if flag not in known] == [], command


def test_every_link_leads_somewhere() -> None:
    def anchors(page: Path) -> list[str]:
        headings = re.findall(r"^#+ (.*)", PAGES[page], re.MULTILINE)
        return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]

    for page, text in PAGES.items():
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
            path = (page.parent / target).resolve() if target else page
            assert path.exists(), f"{page.name}: {target}"
            assert not anchor or anchor in anchors(path), f"{page.name}: {target}#{anchor}"
