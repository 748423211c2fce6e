"""The record of a model's capabilities."""

from dataclasses import dataclass, field
from typing import Any, Self

from cfbench.tuning.space import SearchSpace


@dataclass(frozen=True, kw_only=True)
class Tags:
    """The capabilities of a model, and the defaults for tuning it.

    A model class sets several tags as `tags = Tags(...)`, or one as a class attribute with the
    tag's name, such as `uses_times = True`. `finds_similar`, `fits_by_epoch` and, for a `Model`,
    `takes_history` are derived from the methods that the class defines. For a tag that depends on
    a parameter, override `resolve_tags`.

    Attributes:
        gives_ratings: Whether the model predicts ratings. If False, its scores only rank items:
            they are not clipped, and it is evaluated by ranking metrics alone.
        uses_times: Whether it reads timestamps or event order. Reports then flag the model
            on ordered data.
        is_blend: Whether it combines several models. Tables mark it, and exclude it from the choice
            of the best single model.
        forecasts: Whether it predicts later events from earlier ones, so that a random split leaks.
            On data with timestamps, the experiment must then set `split`, unless its default split
            is chronological.
        takes_history: Whether events after the fit can change a user's list. For a `Model`, it is
            True if the class overrides `with_history`.
        is_personal: Whether its output depends on the user's own ratings. If False, a model file
            need not store them.
        max_history_baskets: The number of a history's latest baskets that its scores depend on, or
            None for all. Per-event queries then give it only those, so long sessions are cheap.
        is_additive: For a `Ranker`, whether a history's scores are the sum of those of its distinct
            items. Per-event queries then score only the items that each query adds.
        finds_similar: Whether the class overrides `similarities`.
        fits_by_epoch: Whether one fit serves a whole search over `n_epochs`. It is True if the
            class inherits `fit` from `IterativeFitMixin`, as an `EpochModel` does.
        surprise_class: The name of the equivalent Surprise class, which the surprise engine runs
            instead. With None, the model always runs on the native engine.
        lambda_names: The regularisation parameters that `tune --lambda-grid` sets to the same λ.
        lambda_powers: The lowest and the highest power of ten in that grid's first round.
        search_space: A `Range` or a tuple of choices for each parameter that `tune` searches when
            it is given no grid.
        explicit_only_params: Parameters with no effect on implicit feedback, where `tune` skips
            them.
        fit_imports: Slow modules that only `fit` imports. They are imported before any worker
            thread starts, since concurrent imports can fail.
        predicts_in_pieces: Whether `predict` has no per-call overhead, so that a large input can be
            passed to it in chunks.
        scores_per_block: The approximate number of scores (users × items) that are requested per
            call when lists are built.
        least_score: For a `Ranker`, the absolute score up to which a score is uninformative, as 0
            is. Such items are ranked by popularity.
    """

    gives_ratings: bool = True
    uses_times: bool = False
    is_blend: bool = False
    forecasts: bool = False
    takes_history: bool = False
    is_personal: bool = True
    max_history_baskets: int | None = None
    is_additive: bool = False
    finds_similar: bool = False
    fits_by_epoch: bool = False
    surprise_class: str | None = None
    lambda_names: tuple[str, ...] = ()
    lambda_powers: tuple[int, int] = (-2, 3)
    search_space: SearchSpace = field(default_factory=dict)
    explicit_only_params: tuple[str, ...] = ()
    fit_imports: tuple[str, ...] = ()
    predicts_in_pieces: bool = False
    scores_per_block: int = 1_000_000
    least_score: float = 0.0

    def __new__(cls, **arguments: Any) -> Self:
        """Record which tags were passed, since only those override a base class's attributes."""
        tags = super().__new__(cls)
        object.__setattr__(tags, "_explicit_names", tuple(arguments))
        return tags
