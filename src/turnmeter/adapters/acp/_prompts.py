"""The prompts of a session that wait for their end, and which of them an end settles."""

from dataclasses import dataclass


@dataclass(slots=True)
class WaitingPrompt:
    is_command: bool
    clears: bool
    accepted: bool = False  # Protocol 2 answers a prompt when it takes it up.
    maybe_answered: bool = False  # A message was lost, or a later prompt was answered first.


class WaitingPrompts(dict[object, WaitingPrompt]):
    """A session's prompts by the ids of their requests, oldest first."""

    @property
    def may_all_be_over(self) -> bool:
        return bool(self) and all(prompt.maybe_answered for prompt in self.values())

    @property
    def may_have_run_unseen(self) -> bool:
        """Whether the `running` state of an accepted prompt may have been lost."""
        return any(prompt.accepted and prompt.maybe_answered for prompt in self.values())

    def note_gap(self) -> None:
        for prompt in self.values():
            prompt.maybe_answered = True

    def accept_oldest(self) -> None:
        next(iter(self.values())).accepted = True

    def take_answered(self, request_id: object) -> WaitingPrompt:
        """In protocol 1 a response ends one prompt. The responses to earlier ones may have been lost."""
        for earlier_id, earlier in self.items():
            if earlier_id == request_id:
                break
            earlier.maybe_answered = True
        return self.pop(request_id)

    def take_accepted(self) -> list[WaitingPrompt]:
        """In protocol 2 the idle state ends every prompt that was taken up."""
        accepted = [request_id for request_id, prompt in self.items() if prompt.accepted]
        return [self.pop(request_id) for request_id in accepted]
