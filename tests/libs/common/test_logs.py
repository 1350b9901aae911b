import subprocess
import sys

PROGRAM = """
import structlog
from seatrial_common.telemetry import logs

logs.configure("tests", "info", lambda line: print("sunk", line.entry, line.fields["fields"], line.fields["entry"]))
structlog.get_logger().info("Checked", submission_id="a-b_v1", fields=3, entry="door")
"""


def test_a_line_may_have_fields_named_as_the_records_own():
    assert "sunk Checked 3 door" in subprocess.check_output([sys.executable, "-c", PROGRAM], text=True)
