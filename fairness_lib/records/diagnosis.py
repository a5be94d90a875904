"""Where a disparity comes from."""

from typing import TypedDict


class Diagnosis(TypedDict):
    methods: list[str]
