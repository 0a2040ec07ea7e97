"""The two ways in which a command ends with a message."""

NEEDS_LINUX = "Measuring needs Linux, to pin and to contain runs. report, compare and import work here."


class InputError(Exception):
    """The user's input cannot be used (exit 2). The message gives the value and the next step."""


class StudyError(Exception):
    """The machine let the study down (exit 1). What was measured is on disk."""
