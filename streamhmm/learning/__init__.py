"""From readings to a model: Baum-Welch, the choice of a form, and how well the result does."""
