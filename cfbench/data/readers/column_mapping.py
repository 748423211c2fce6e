"""Mapping of roles (user, item, rating, time and event) to the columns of a table."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from cfbench.config.data import NO_COLUMN
from cfbench.data.readers.table import InputTable, describe_columns
from cfbench.errors import InputError

# All names are normalised. The key order is the column order of a table without a header.
DEFAULT_COLUMN_NAMES = {
    "user": ("user", "userid", "uid", "customerid", "reviewerid"),
    "item": ("item", "itemid", "iid", "businessid", "movie", "movieid", "isbn", "bookid",
             "productid", "asin"),
    "rating": ("rating", "ratings", "stars", "score", "bookrating", "overall",
               *(prefix + suffix for prefix in ("user", "my", "your", "review")
                 for suffix in ("rating", "score", "stars"))),
    "time": ("date", "time", "timestamp", "datetime", "unixreviewtime"),
}  # fmt: skip
# If a column with a default name exists, one with these names is only an attribute of the item.
FALLBACK_ITEM_NAMES = ("parentasin", "animeid", "artistid", "albumid", "trackid", "songid")
FALLBACK_TIME_NAMES = (
    *(prefix + suffix
      for prefix in ("event", "action", "interaction", "click", "purchase", "order", "invoice",
                     "transaction", "rating", "review", "unix", "created")
      for suffix in ("time", "timestamp", "date", "datetime")),
    "createdat", "ratedat", "ts",
)  # fmt: skip
WEIGHT_NAMES = ("weight", "count", "plays", "playcount", "quantity", "clicks")
EVENT_NAMES = (
    *(prefix + suffix for prefix in ("event", "action", "behavior", "behaviour")
      for suffix in ("", "type", "name", "kind")),
    "interactiontype", "activitytype", "feedbacktype",
)  # fmt: skip
# These may also name an attribute of the item or the user.
GENERIC_EVENT_NAMES = ("type", "kind", "interaction", "activity", "feedback", "operation", "verb")
ITEM_LIST_NAMES = ("items", "itemids", "itemlist", "itemidlist", "sequence", "history")

IMPLICIT_FEEDBACK_HINT = (
    "For clicks, purchases or play counts, set `feedback: implicit` (--feedback implicit)"
)
MATRIX_LAYOUT_HINT = (
    "For a user-by-item matrix, with a header of items and a first column of users, set "
    "`layout: matrix` (--layout matrix)"
)
LIST_LAYOUT_HINT = (
    "For a line with a user and then their items, set `layout: lists` (--layout lists), or "
    "`layout: sequences` if the items are in chronological order"
)


def normalize_name(name: str) -> str:
    """Case-fold `name`, and remove its whitespace and punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


@lru_cache(1024)
def normalize_column_name(name: str) -> str:
    """Normalise `name` after removing any RecBole type suffix, as in user_id:token."""
    return normalize_name(re.sub(r":(token|float)(_seq)?$", "", name))


def format_columns_option(names: Mapping[str, str]) -> str:
    """Return the `--columns` option for `names`, which maps roles to columns."""
    roles = [*DEFAULT_COLUMN_NAMES, "event"]
    used_roles = roles[: max(map(roles.index, names)) + 1]
    value = ",".join(names.get(role, NO_COLUMN) for role in used_roles)
    return f"--columns {value}" if re.fullmatch(r"[\w,.:-]+", value) else f'--columns "{value}"'


@dataclass(frozen=True)
class ColumnSpec:
    """The roles to locate in a table, and the table's expected layout.

    Attributes:
        required_roles: The roles that must have a column.
        configured_columns: The user's choice for a role: a name, a one-based position or
            `NO_COLUMN`.
        default_names: The normalised names to match for each role that is not configured.
        fallback_names: Groups of names to try in order if no default name matches.
        is_weighted: Whether the rating role is an optional weight, as for implicit feedback.
        is_matrix_layout: Whether the table is a user-by-item matrix.
        is_id_list: Whether a line of text may be a single id, with any punctuation.
        is_list_layout: Whether a row holds a user and all of that user's items.
        preserve_nested: Whether JSON arrays and objects become nested columns instead of text.
    """

    required_roles: Sequence[str]
    configured_columns: Mapping[str, str] = field(default_factory=dict)
    default_names: Mapping[str, Sequence[str]] = field(default_factory=lambda: DEFAULT_COLUMN_NAMES)
    fallback_names: Mapping[str, Sequence[Sequence[str]]] = field(default_factory=dict)
    is_weighted: bool = False
    is_matrix_layout: bool = False
    is_id_list: bool = False
    is_list_layout: bool = False
    preserve_nested: bool = False

    @property
    def has_value_role(self) -> bool:
        """Whether a rating or a weight is read."""
        return self.is_weighted or "rating" in self.required_roles

    def get_configured_index(self, role: str) -> int | None:
        """Return the zero-based index if `role` is configured by position, or else None.

        A position is 1 to 999 without leading zeros, so `007` and `2019` are names.
        """
        column = self.configured_columns.get(role, "")
        return int(column) - 1 if re.fullmatch(r"[1-9][0-9]{0,2}", column) else None

    def find_columns_by_name(self, role: str, header: Sequence[str]) -> list[int]:
        """Return the indices of the names in `header` that best match `role`.

        A configured name is matched exactly, or else after normalisation. Without one, the
        default names are tried, and then each group of fallback names.
        """
        is_positional = self.get_configured_index(role) is not None
        configured_name = None if is_positional else self.configured_columns.get(role)
        if indices := [index for index, name in enumerate(header) if name == configured_name]:
            return indices
        name_groups = [self.default_names[role], *self.fallback_names.get(role, ())]
        if configured_name is not None:
            name_groups = [[normalize_name(configured_name) or configured_name]]
        normalized_header = list(map(normalize_column_name, header))
        for names in name_groups:
            if indices := [index for index, name in enumerate(normalized_header) if name in names]:
                return indices
        return []

    def find_all_columns_by_name(self, role: str, header: Sequence[str]) -> list[int]:
        """Return the indices of all the default and fallback names for `role` in `header`."""
        names = set(self.default_names[role]).union(*self.fallback_names.get(role, ()))
        return [index for index, name in enumerate(header) if normalize_column_name(name) in names]

    def find_event_columns(self, names: Sequence[str]) -> list[int]:
        """Return the indices of the `names` that match the event role, or else of generic ones."""
        if "event" not in self.default_names:
            return []
        indices = self.find_columns_by_name("event", names)
        if indices or "event" in self.configured_columns:
            return indices
        normalized_names = map(normalize_column_name, names)
        return [index for index, name in enumerate(normalized_names) if name in GENERIC_EVENT_NAMES]

    def find_candidate_columns(
        self, role: str, header: Sequence[str] | None, column_count: int
    ) -> list[int]:
        """Return the indices of the columns that could have `role`.

        Without a `header`, the order of `DEFAULT_COLUMN_NAMES` applies. A role that is not
        configured never gets a column that is configured for another role.
        """
        if self.configured_columns.get(role) == NO_COLUMN:
            return []
        if (index := self.get_configured_index(role)) is not None:
            return [index] if index < column_count else []
        if header is not None:
            indices = self.find_columns_by_name(role, header)
        elif role in self.configured_columns or role not in DEFAULT_COLUMN_NAMES:
            indices = []
        else:
            index = list(DEFAULT_COLUMN_NAMES).index(role)
            indices = [index] if index < column_count else []
        if role in self.configured_columns:
            return indices
        reserved_indices = {
            index
            for other_role in self.configured_columns
            for index in self.find_candidate_columns(other_role, header, column_count)
        }
        return [index for index in indices if index not in reserved_indices]

    def resolve_columns(
        self,
        table_name: str,
        header: Sequence[str] | None,
        column_count: int,
        describe_table: Callable[[], str] | None = None,
    ) -> dict[str, int]:
        """Return the column index of each required role, and of each other role with one match.

        Args:
            table_name: The name of the table in error messages.
            header: The column names, or None if there is no header.
            column_count: The number of columns.
            describe_table: Describes the table in error messages, in place of `describe_columns`.

        Raises:
            InputError: A required or configured role has no column or several, the weight or the
                event has several, or two roles have the same column.
        """

        def build_error(cause: str, *hints: str) -> InputError:
            columns = describe_table() if describe_table else describe_columns(header, column_count)
            sentences = [f"{table_name}: {cause}; {columns}", *self.build_hints(*hints)]
            return InputError(". ".join(sentences))

        column_by_role: dict[str, int] = {}
        unique_roles = (*self.required_roles, *self.configured_columns, "event")
        for role in self.default_names:
            indices = self.find_candidate_columns(role, header, column_count)
            label = self.get_role_label(role)
            if len(indices) == 1:
                column_by_role[role] = indices[0]
            elif indices and (role in unique_roles or self._is_weight(role)):
                names = " and ".join(f"'{(header or ())[index]}'" for index in indices[:5])
                raise build_error(f"{names} could each be the {label}")
            elif (column := self.configured_columns.get(role, NO_COLUMN)) != NO_COLUMN:
                raise build_error(f"there is no column '{column}' for the {label}")
            elif role in self.required_roles:
                layout_hints = [MATRIX_LAYOUT_HINT] if column_count > 2 else []
                hints = [IMPLICIT_FEEDBACK_HINT] if role == "rating" else layout_hints
                raise build_error(f"no column looks like the {role}", *hints)
        if len(set(column_by_role.values())) < len(column_by_role):
            raise build_error("one column is given two roles")
        return column_by_role

    def resolve_table_columns(self, table: InputTable) -> dict[str, int]:
        """Apply `resolve_columns` to `table`, and show its first row in any error."""
        return self.resolve_columns(
            table.name, table.header, table.column_count, table.describe_structure
        )

    def get_role_label(self, role: str) -> str:
        """Return the name of `role` in messages: "weight" for the rating of implicit feedback."""
        return "weight" if self._is_weight(role) else role

    def _is_weight(self, role: str) -> bool:
        return self.is_weighted and role == "rating"

    def build_hints(self, *extra_hints: str) -> list[str]:
        """Return the remedies for a column error, starting with how to set `columns`.

        There are none if `columns` does not apply to the table. `extra_hints` are included only
        for a table of ratings or weights that is not in list layout.
        """
        if not self.default_names.keys() >= DEFAULT_COLUMN_NAMES.keys():
            return []
        option_value = ",".join(self.required_roles).upper()
        if self.is_weighted and not self.is_list_layout:
            option_value += "[,WEIGHT[,TIME[,EVENT]]]"
        columns_hint = (
            "Specify the columns, by name or by position from 1, with `columns` in the "
            f"experiment file or --columns {option_value}"
        )
        is_interaction_table = (
            self.has_value_role and bool(self.default_names["rating"]) and not self.is_list_layout
        )
        return [columns_hint, *extra_hints] if is_interaction_table else [columns_hint]
