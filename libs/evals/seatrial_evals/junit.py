"""Writes the results of suites as JUnit XML, which CI systems display."""

import re
from collections.abc import Mapping
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from seatrial_common.contract.suites import CaseResult

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def junit(suites: Mapping[str, list[CaseResult]]) -> bytes:
    root = Element("testsuites", _counts([case for cases in suites.values() for case in cases]))
    for name, cases in suites.items():
        suite = SubElement(root, "testsuite", _counts(cases), name=_text(name))
        for case in cases:
            entry = SubElement(suite, "testcase", classname=_text(name), name=_text(case.id), time=str(case.seconds))
            if case.fault:
                failure = SubElement(entry, "failure", message=_text(case.fault))
                failure.text = _text(f"Prompt: {case.prompt}\nReply: {case.reply}")
    indent(root)
    document: bytes = tostring(root, encoding="utf-8", xml_declaration=True)
    return document


def _counts(cases: list[CaseResult]) -> dict[str, str]:
    failures = sum(case.fault is not None for case in cases)
    return {"tests": str(len(cases)), "failures": str(failures), "time": f"{sum(case.seconds for case in cases):.3f}"}


def _text(text: str) -> str:
    """Escape the characters that XML cannot hold."""
    return _NOT_IN_XML.sub(lambda found: ascii(found[0])[1:-1], text)
