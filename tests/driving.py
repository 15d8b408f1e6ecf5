"""Standard drivers: ADBC, and bare Flight with messages that are encoded here, apart from the server's."""

import time

import adbc_driver_flightsql.dbapi
from pyarrow import flight

ENDLESS = "SELECT sum(v) AS v FROM build(<v: double> [i=0:99999; j=0:99999], sin(i * j))"


def driver(server, **options):
    options = {"adbc.flight.sql.authorization_header": f"Bearer {server.token}", **options}
    return adbc_driver_flightsql.dbapi.connect(server.url, db_kwargs=options, autocommit=True)


def bearer(server, **options):
    return flight.FlightCallOptions(headers=[(b"authorization", f"Bearer {server.token}".encode())], **options)


def field(number, value):
    """Protobuf's encoding of text, bytes or a whole number."""
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    value = value.encode() if isinstance(value, str) else value
    return _varint(number << 3 | 2) + _varint(len(value)) + value


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def command(name, *values, more=b""):
    """With `values` as its fields from 1 on."""
    body = b"".join(field(number, value) for number, value in enumerate(values, 1)) + more
    return flight.FlightDescriptor.for_command(
        field(1, f"type.googleapis.com/arrow.flight.protocol.sql.{name}") + field(2, body)
    )


def wait_for(condition, seconds=60):
    for _ in range(100 * seconds):
        if condition():
            return
        time.sleep(0.01)
    raise AssertionError("it never came about")
