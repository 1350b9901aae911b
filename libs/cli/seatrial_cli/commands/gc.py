"""`seatrial gc`, which frees space in the bucket."""

from typing import Annotated

import typer
from rich.filesize import decimal

from seatrial_cli.commands.options import Json
from seatrial_cli.connection import remote_gateway_url, store_settings, with_bus
from seatrial_cli.output import out, plain, print_json
from seatrial_common.errors import FinalError


def gc(dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list them.")] = False, json: Json = False) -> None:
    """Remove the artifacts that no run uses, and abandoned uploads."""
    from seatrial_common.storage.store import Store
    from seatrial_quantizer.gc import collect

    if remote_gateway_url():
        remedy = "Run it with a nats:// URL and the SEATRIAL_S3_* settings."
        raise FinalError("needs_the_bucket", "A gateway has no keys to the bucket, and so cannot clear it.", remedy)
    store = Store(store_settings())
    findings = with_bus(lambda bus: collect(bus, store, dry_run))
    if json:
        return print_json(findings)
    for each in findings:
        kind = "kept, since the stream does not know it" if each.kind == "unknown" else each.kind
        out.print(plain(f"{each.uri}  {decimal(each.bytes)}  {kind}"))
    freed = decimal(sum(each.bytes for each in findings if each.kind != "unknown"))
    return out.print(f"{'Would free' if dry_run else 'Freed'} {freed}")
