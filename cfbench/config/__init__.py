"""The experiment file as typed, validated objects."""
