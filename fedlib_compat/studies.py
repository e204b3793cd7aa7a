"""The built-in studies and their claims, as the first release listed them."""

from fedlib.runs.plan import Plan
from fedlib.runs.presets import Values
from fedlib.studies import study
from fedlib.studies.reproduce import jobs_of
from fedlib.studies.table import Table


class Claim(study.Claim):
    study: str
    dataset: str

    @property
    def winner(self) -> str:
        return self.better

    @property
    def rivals(self) -> list[str]:
        return self.than

    def bears_on(self, table: Table) -> bool:
        return table.study is STUDIES[self.study] and table.preset in self.presets


STUDIES = study.built_in()
CLAIMS = [
    Claim(**dict(claim), study=name, dataset=own.dataset)
    for name, own in STUDIES.items()
    for claim in own.claims
]
HEADLINE = ("fedavg", "mixup", "fedbeal")


def study_names(preset: str) -> list[str]:
    return [name for name in STUDIES if preset == "paper" or name not in study.ONLY_AT_PAPER]


def study_plans(name: str, preset: str, settings: Values | None = None) -> list[Plan]:
    return [job.plan for job in jobs_of(name, preset, settings or {})]
