"""`doctor` and `restore` as text."""

from wattsmith.results.machine import DoctorResult, RestoreResult

FORMS = {
    "restored": "{id}: restored",
    "in_use": "{id}: left alone, because {note}",
    "not_visible": "{id}: not restored, and its journal is kept: {note}",
    "failed": "{id}: NOT restored, and its journal is kept: {note}",
}


def doctor_lines(result: DoctorResult) -> list[str]:
    width = max(len(check["subject"]) for check in result["checks"])
    lines = []
    for check in result["checks"]:
        lines.append(f"{check['state']:8} {check['subject']:{width}}  {check['finding']}")
        if check["remedy"]:
            lines.append(f"{'':8} {'':{width}}  {check['remedy']}")
    return lines


def restore_lines(result: RestoreResult) -> list[str]:
    return [FORMS[gpu["state"]].format(**gpu) for gpu in result["gpus"]] or ["Nothing to restore."]
