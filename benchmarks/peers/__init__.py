"""Reference scripts that do cfbench's work with other libraries."""
