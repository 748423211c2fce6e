"""Rating and ranking metrics. They are functions of arrays, and do not depend on any model."""
