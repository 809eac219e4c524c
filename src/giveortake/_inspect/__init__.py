"""Questions put to a fitted model: reasons, drift, and what to measure next."""
