"""One connection: `meter` takes its messages, and the `reader` that `registry` names routes them to accounts."""
