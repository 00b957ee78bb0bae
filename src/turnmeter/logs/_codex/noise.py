"""Which lines of a rollout need not be parsed. They hold most of its bytes."""

import re

ABORTED_TOOL = "aborted by user"  # An aborted tool has these words in its output.
_LONGEST_ABORT = 1000  # bytes of that line

# Since 0.177.4 an item has its place in the history, and the place up to which the latest request was sent.
_PLACES = re.compile(rb'"history_sequence": ?(\d{1,18}), ?"sampled_through_sequence": ?(\d{1,18})')
_LONGEST_METADATA = 600  # bytes at the end of a line

_is_never_read = re.compile(
    rb"""\{"timestamp":\ ?"[^"]*+",\ ?(?:"ordinal":\ ?\d++,\ ?)?+"type":\ ?"(?:
        response_item (?!",\ ?"payload":\ ?\{"type":\ ?"web_search_call") | world_state
        | event_msg",\ ?"payload":\ ?\{"type":\ ?"(?:
            item_completed",[^{]*+\{"type":\ ?"(?!SubAgent|CollabAgent|\w+ReviewMode)
            | (?!task_ | turn_aborted | token_count | thread_settings | user_message | item_completed
                | \w+_review_mode | collab_agent_spawn_end)
        )
    )""",
    re.VERBOSE,
).match


def is_noise(line: bytes) -> bool:
    """Whether a line need not be parsed. An item matters only if it tells of an abort, or may open a response."""
    if len(line) < _LONGEST_ABORT and ABORTED_TOOL.encode() in line:
        return False
    if not _is_never_read(line):
        return False
    places = _PLACES.search(line, len(line) - _LONGEST_METADATA)
    if places is None:
        return True
    place, sent = map(int, places.groups())
    return place != sent + 1
