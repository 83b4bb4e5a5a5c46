"""The pages of the findings that no waiver lifts, because nothing could go on without a fix."""

from gpufleet.core.findings import CANNOT_RUN, INVALID_SETTING, UNKNOWN_SETTING
from gpufleet.core.rules.base import error_rule

error_rule(INVALID_SETTING, on=())(
    "An argument or a config key has a value of the wrong type, is out of its range, contradicts "
    "another, or is missing although it is required. This finding cannot be waived.",
    "Change the setting as the finding says. The [reference](components.md) lists them all.",
)
error_rule(UNKNOWN_SETTING, on=())(
    "A component or a stack has no setting of this name. It is refused rather than ignored, "
    "because a misspelt name would otherwise have no effect. This finding cannot be waived.",
    "Use the name that the finding suggests, or remove the setting.",
)
error_rule(CANNOT_RUN, on=())(
    "A command could not do its job, for example because a file or a cluster cannot be read. "
    "Its exit status is 2. This finding cannot be waived.",
    "Mend what the message names, and run the command again.",
)
MIGRATION_GATE = error_rule("migration-gate", on=())(
    "A stage of a [migration](migration.md) cannot begin or end, because the cluster is not ready "
    "for it, and going on would take GPUs from running work. This finding cannot be waived.",
    "Do what the finding says, and run `pulumi up` again with the same stage.",
)
CUDA_CHECK_FAILED = error_rule("cuda-check-failed", on=())(
    "With `cuda_check`, a [CUDA sample](cuda-check.md) runs on each pool, and on this one it "
    "failed or never started. This finding cannot be waived.",
    "Mend the cause that the finding names, and run `pulumi up` again.",
)
