"""`detector rules`: list and test rules, and print their pattern and schema."""

from typing import Annotated

import typer

from detector.cli.options import FormatOption, RulesConfigOption, RulesOption
from detector.cli.output import print_json, print_table
from detector.config import chosen_rules
from detector.correlation.cases import CaseRunner
from detector.rules.pattern import compact, forwarding_for
from detector.rules.schema import json_schema
from detector.util.errors import UserError
from detector.util.terminal import complain
from detector.util.text import printable

app = typer.Typer(no_args_is_help=True, help="List and test rules, and print what they need.")

_LISTED = ("id", "severity", "shape", "title", "description", "runbook")


@app.command("list")
def list_rules(
    folders: RulesOption = None,
    config_file: RulesConfigOption = None,
    output: FormatOption = "text",
) -> None:
    """List the built-in rules and yours."""
    rules = chosen_rules(folders, config_file).values()
    if output == "json":
        listed = [{key: getattr(rule, key).strip() for key in _LISTED} for rule in rules]
        print_json({"rules": listed})
        return
    rows = [(rule.id, rule.severity, rule.shape, rule.title) for rule in rules]
    print_table(("RULE", "SEVERITY", "SHAPE", "TITLE"), rows, "Every rule is switched off.")


@app.command()
def test(
    ids: Annotated[
        list[str] | None, typer.Argument(metavar="[RULE]...", help="Only the rules with these ids.")
    ] = None,
    folders: RulesOption = None,
) -> None:
    """Run the cases in the rule files. Exits with 1 if one fails."""
    rules = chosen_rules(folders, None)
    if unknown := set(ids or ()) - rules.keys():
        raise UserError(
            f"no rule has the id `{min(unknown)}`; give a folder of rules with `--rules DIR`"
        )
    runner, passed, failed = CaseRunner(rules), 0, 0
    for rule in map(rules.__getitem__, ids or rules):
        if not rule.tests:
            complain(f"warning: {rule.id} has no cases")
        for case in rule.tests:
            if problem := runner.problem_with(rule, case):
                failed += 1
                print(f"FAIL  {rule.id}: {printable(case.name)}\n      {printable(problem)}")
            else:
                passed += 1
                print(f"ok    {rule.id}: {printable(case.name)}")
    print(f"\n{passed} passed, {failed} failed")
    raise typer.Exit(1 if failed else 0)


@app.command()
def pattern(folders: RulesOption = None, config_file: RulesConfigOption = None) -> None:
    """Print the EventBridge pattern that forwards what the rules need."""
    forwarded, warning = forwarding_for(chosen_rules(folders, config_file).values())
    print(compact(forwarded))
    if warning:
        complain(f"warning: {warning}")


@app.command()
def schema() -> None:
    """Print the JSON Schema of a rule file, for editors."""
    print_json(json_schema())
