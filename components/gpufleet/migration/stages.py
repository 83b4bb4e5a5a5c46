"""The stages, and the labels that each one needs."""

from enum import StrEnum

from gpufleet.core.kube import labels

DRIVER_LABEL = f"{labels.DEPLOY_PREFIX}driver"


class Stage(StrEnum):
    START = "start"
    PREPARE = "prepare"
    HANDOVER = "handover"
    DRAIN = "drain"
    FINISH = "finish"

    @property
    def number(self) -> int:
        return list(Stage).index(self)

    def has_reached(self, other: "Stage") -> bool:
        return self.number >= other.number


def forbidden_move(current: Stage | None, wanted: Stage) -> str | None:
    """Why the migration cannot go there, with the fix."""
    stages = list(Stage)
    if current is Stage.FINISH and wanted is not current:
        return (
            "The migration is finished, so there is no old pool to go back to. Set stage to "
            "finish. To move again, give the migration a new name."
        )
    here = current or Stage.START
    if abs(distance := wanted.number - here.number) <= 1:
        return None
    between = stages[here.number + (1 if distance > 0 else -1)]
    where = f"is at {current}" if current else "has not begun"
    return f"The migration {where}, and {wanted} would skip a stage. Set stage to {between} first."


def old_pools_labels(stage: Stage) -> dict[str, str]:
    """Under a shared driver. The driver's pod leaves the nodes, and the loaded driver stays."""
    return {DRIVER_LABEL: "false"} if stage.has_reached(Stage.HANDOVER) else {}


def new_pools_labels(stage: Stage) -> dict[str, str]:
    """Under a shared driver. The operator sets the driver's own label once it may."""
    if stage in (Stage.START, Stage.FINISH):
        return {}
    return {labels.ALL_OPERANDS: "false" if stage is Stage.PREPARE else "true"}
