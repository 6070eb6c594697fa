"""The outcome of the suite: each entry's verdicts and score."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from rackgym.evaluation.results import Evaluation, Row
from rackgym.evaluation.statistics import Comparison, Estimate
from rackgym.sim.core.errors import unknown
from rackgym.suite.scenarios import Scenario
from rackgym.suite.score import Paired, score_pct


class Tally(NamedTuple):
    """Scenarios, by the verdict against their best baseline."""

    won: int
    undecided: int
    lost: int


class Outcome(NamedTuple):
    """One scenario."""

    scenario: Scenario
    evaluation: Evaluation
    rows: dict[str, str]
    """For each entry that took part, its row in the evaluation."""

    def row(self, entry: str) -> Row:
        """An entry's."""
        return self.evaluation.row(self.rows[entry])

    def broken_rules(self, entry: str) -> list[str]:
        """What would keep a baseline from counting. It loses an entry the scenario."""
        rules = {"oracle", *(metric.flags for metric in self.evaluation.metrics)}
        return [flag for flag in self.row(entry).flags if flag in rules]

    def baseline(self, *, searches: bool = False) -> Row | None:
        """The best plain one, or that with `+search`. No entry is another's baseline."""
        rivals = (row for row in self.evaluation.rows if row.name not in self.rows.values())
        suits = (row for row in rivals if not row.flags and bool(row.specs[0].search) == searches)
        return next(suits, None)

    def comparison(self, entry: str, *, searches: bool = False) -> Comparison | None:
        """Against that `baseline`; with `searches`, only for an entry that searches too."""
        row, baseline = self.row(entry), self.baseline(searches=searches)
        if baseline is None or (searches and not row.specs[0].search):
            return None
        found = self.evaluation.compare(row.name, baseline.name)
        return found._replace(verdict="worse") if self.broken_rules(entry) else found


@dataclass(frozen=True)
class SuiteResult:
    """What `rackgym.evaluate_suite` returns. Print it for the tables."""

    outcomes: Sequence[Outcome]
    entries: Sequence[str]
    from_scratch: bool

    def __str__(self) -> str:
        from rackgym.suite.report import as_text

        return as_text(self)

    def counted(self, entry: str) -> list[Outcome]:
        """The scenarios that it played, less any that it was trained on beforehand."""
        if entry not in self.entries:
            raise unknown("entry", entry, self.entries)
        played = [each for each in self.outcomes if entry in each.rows]
        return [each for each in played if not self.has_seen(entry, each)]

    def has_seen(self, entry: str, outcome: Outcome) -> bool:
        """Whether it breaks the first track's rule there."""
        runs = (spec.metadata for spec in outcome.row(entry).specs if spec.metadata)
        return not self.from_scratch and any(map(outcome.scenario.was_trained_on, runs))

    def tally(self, entry: str, *, searches: bool = False) -> Tally:
        """With `searches`, against the baseline with `+search` wherever the entry has it."""
        comparisons = (
            (searches and each.comparison(entry, searches=True)) or each.comparison(entry)
            for each in self.counted(entry)
        )
        verdicts = [each.verdict if each else "unclear" for each in comparisons]
        won, lost = verdicts.count("better"), verdicts.count("worse")
        return Tally(won, len(verdicts) - won - lost, lost)

    def score(self, entry: str, *, searches: bool = False) -> Estimate:
        """The interquartile mean of its gains in percent, with a 95 % interval."""
        pairs = []
        for each in self.counted(entry):
            row, ranking = each.row(entry), each.evaluation.ranking
            both_search = searches and bool(row.specs[0].search)
            if baseline := (both_search and each.baseline(searches=True)) or each.baseline():
                values = row.values(ranking.name), baseline.values(ranking.name)[0]
                runs_of = str(each.scenario) if self.from_scratch else each.scenario.env
                pairs.append(Paired(*values, ranking, runs_of, not each.broken_rules(entry)))
        return score_pct(pairs) if pairs else Estimate(*[float("nan")] * 3)

    def save(self, folder: str | Path, command: str = "") -> Path:
        """Write the report and the data into a new folder, and return it."""
        from rackgym.folders import new_folder
        from rackgym.suite.report import write_suite

        made = new_folder(Path(folder), Path(), "")
        write_suite(made, self, command or "rackgym.evaluate_suite(...), from Python")
        return made
