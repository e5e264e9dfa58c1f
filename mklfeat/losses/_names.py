"""The built-in losses by the names that estimators, the command and stored files know them by."""

import re

from mklfeat import losses
from mklfeat.losses._base import Loss

#: ``SquaredError`` is "squared_error". Stored files hold these names, so no class may be renamed.
BUILT_IN: dict[str, type[Loss]] = {
    re.sub(r"\B(?=[A-Z])", "_", name).lower(): exported
    for name in losses.__all__
    if isinstance(exported := getattr(losses, name), type) and exported is not Loss
}
