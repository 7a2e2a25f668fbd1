"""From messages to named steps: routes, repeats, order, ticks and holds. It needs no model."""
