"""How large a model may be. Each limit is far above any published model that we know of."""

from admbayes.errors import InputError

CHARACTERS = 500_000
TOKENS = 100_000
NESTING = 100
THETAS = 500
RANDOM_EFFECTS = 60
STATES = 200
OUTPUTS = 50
COVARIATES = 100
DEFINITIONS = 2_000
OPERATIONS = 20_000


def require_within(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise InputError(f"The model has more than {limit:,} {what}, which is the limit. Simplify it.")
