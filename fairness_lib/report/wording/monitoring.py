"""The wording of alarms, and of notes on a monitored window."""

from fairness_lib.report.wording.words import Table

WORDING: Table = {
    "rule_broken": "The rule on {rule} is broken. {finding}",
    "alarm_stands": "This is the alarm first raised on {since}.",
    "over_windows": "That is over the last {windows} windows.",
    "errors_not_compared": "{cause} Error rates are not compared.",
}
