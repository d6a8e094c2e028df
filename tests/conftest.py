"""Settings for every test."""

import os

from stabexp.engine.fitted import STRICT_VARIABLE

# Plain refits would otherwise stand in for a broken fast path, and its tests would compare refits
# with refits. Worker processes and commands inherit the variable.
os.environ[STRICT_VARIABLE] = "1"
