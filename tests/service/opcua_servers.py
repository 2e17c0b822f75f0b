"""A small OPC UA server on 127.0.0.1 that a test controls. A variable's node is `node(name)`."""

import asyncio
import socket
import threading
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

from asyncua import Server, ua
from asyncua.common.callback import CallbackType
from asyncua.crypto.permission_rules import User, UserRole
from asyncua.server.history import HistoryDict

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def node(name):
    return f"ns=2;s={name}"


def moment(time):
    """A time in nanoseconds as a datetime; None is now."""
    return datetime.now(UTC) if time is None else EPOCH + timedelta(microseconds=time // 1000)


class PlantServer:
    """asyncua's server in a thread. Making one takes a second or two, so share it; `start` and `stop` are quick.

    Args:
        values: The first variables, as for `add`.
        identity: The files of its certificate and private key. With them it takes only encrypted sessions.
        users: Passwords by user. With them it takes nobody else.

    Attributes:
        writes: (name, value) of each write that a client made and the server took, in order.
        sent: Each `WriteValue` that a client sent, taken or not.
    """

    def __init__(self, values=(), identity=None, users=None):
        self.url = f"opc.tcp://127.0.0.1:{free_port()}"
        self.writes, self.sent, self.users, self.running = [], [], users, True
        self._kinds, self._historized = {}, set()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.run(self._open(identity))
        for name, value in dict(values).items():
            self.add(name, value)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(60)

    def add(self, name, value=0.0, kind=None, writable=True, history=False):
        """Make a variable, and return its node. `kind` is a type such as "Float" or "UInt16"."""
        variant = ua.Variant(value, ua.VariantType[kind] if kind else None)
        self._kinds[name] = variant.VariantType
        variable = self.run(self.server.nodes.objects.add_variable(node(name), f"2:{name}", variant))
        self.run(variable.set_writable(writable))
        if history:
            self._historized.add(name)
            self.run(variable.set_attr_bit(ua.AttributeIds.AccessLevel, ua.AccessLevel.HistoryRead))
            self.run(self.server.iserver.history_manager.storage.new_historized_node(variable.nodeid, None))
        return node(name)

    def clear(self):
        """Remove every variable, and forget the writes."""
        self.run(self.server.delete_nodes([self.variable(name) for name in self._kinds]))
        self.server.iserver.history_manager.set_storage(HistoryDict())
        for kept in (self._kinds, self._historized, self.writes, self.sent):
            kept.clear()

    def set(self, name, value, status="Good", time=None):
        """Give a variable a value, with a status such as "BadSensorFailure", and a source time in nanoseconds."""
        reading = ua.DataValue(
            ua.Variant(value, self._kinds[name]), ua.StatusCode(getattr(ua.StatusCodes, status)), moment(time)
        )
        self.run(self.server.write_attribute_value(self.variable(name).nodeid, reading))
        if name in self._historized:
            self.run(self.server.iserver.history_manager.storage.save_node_value(self.variable(name).nodeid, reading))

    def get(self, name):
        return self.run(self.variable(name).read_data_value(raise_on_bad_status=False)).Value.Value

    def written(self, name):
        return [value for own, value in list(self.writes) if own == name]

    def variable(self, name):
        return self.server.get_node(node(name))

    def set_writable(self, name, writable):
        self.run(self.variable(name).set_writable(writable))

    def set_standard(self, name, value, kind):
        """Set one of the standard's variables, such as "Server_ServerStatus_State"."""
        reading = ua.DataValue(ua.Variant(value, ua.VariantType[kind]))
        self.run(self.server.write_attribute_value(ua.NodeId(getattr(ua.ObjectIds, name)), reading))

    def set_started(self, time=None):
        self.set_standard("Server_ServerStatus_StartTime", moment(time), "DateTime")

    def stop(self):
        """Close the port and every connection. Values and history stay."""
        if self.running:
            self.run(self.server.bserver.stop())
        self.running = False

    def start(self):
        if not self.running:
            self.set_started()
            self.run(self.server.bserver.start())
        self.running = True

    def restart(self):
        self.stop()
        self.start()

    @contextmanager
    def hung(self):
        """Keep connections open and answer nothing. No other method may be called meanwhile."""
        stuck, free = threading.Event(), threading.Event()
        self._loop.call_soon_threadsafe(lambda: (stuck.set(), free.wait()))
        stuck.wait()
        try:
            yield
        finally:
            free.set()

    def close(self):
        self.stop()
        self.run(self.server.iserver.stop())
        self.run(self._cancel_tasks())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def get_user(self, iserver, username=None, password=None, certificate=None):
        known = self.users is None or (username in self.users and self.users[username] == password)
        return User(UserRole.User) if known else None

    async def _open(self, identity):
        self.server = server = Server(user_manager=self)
        await server.init()
        server.set_endpoint(self.url)
        await server.register_namespace("urn:plant")
        if identity:
            await server.load_certificate(identity[0])
            await server.load_private_key(identity[1])
        policy = "Basic256Sha256_SignAndEncrypt" if identity else "NoSecurity"
        server.set_security_policy([ua.SecurityPolicyType[policy]])
        server.subscribe_server_callback(CallbackType.PostWrite, self._note)
        server.disable_clock()  # it ticks once a second, and later on a loaded machine
        await server.start()
        clock = ua.NodeId(ua.ObjectIds.Server_ServerStatus_CurrentTime)
        server.set_attribute_value_callback(clock, lambda *_: ua.DataValue(moment(None)))

    def _note(self, event, _):
        if event.is_external:
            for write, result in zip(event.request_params.NodesToWrite, event.response_params, strict=True):
                self.sent.append(write)
                if result.is_good():
                    self.writes.append((write.NodeId.Identifier, write.Value.Value.Value))

    async def _cancel_tasks(self):
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
