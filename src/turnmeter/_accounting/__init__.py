"""One session: `account` has the verbs, `draft` the open invocation, and `totals` what outlives it."""
