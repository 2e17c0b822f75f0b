from tests.sensor.conftest import plant, record, sensor

__all__ = ["plant", "record", "sensor"]
