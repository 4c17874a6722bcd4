"""Keeps one dispatcher running for each receiver of the config."""

import asyncio

from aiohttp import ClientSession

from detector.receivers.factory import build_receiver
from detector.receivers.settings import ReceiverSettings
from detector.service.dispatcher import Dispatcher
from detector.service.runtime import Runtime


class Dispatchers:
    def __init__(self, runtime: Runtime, session: ClientSession, group: asyncio.TaskGroup) -> None:
        self._runtime, self._session, self._group = runtime, session, group
        self._running: dict[str, tuple[ReceiverSettings, Dispatcher]] = {}
        self._draining = asyncio.Event()
        self.tasks: set[asyncio.Task[None]] = set()
        """The task of each dispatcher, a retired one's too until it ends."""

    def follow_config(self) -> None:
        """Retires the dispatchers whose receiver has changed or gone, and starts those missing.

        A new one need not wait for the old: as between replicas, a lease covers a send in flight.
        """
        receivers = self._runtime.config.receivers
        for name, (settings, dispatcher) in list(self._running.items()):
            if settings not in receivers:
                dispatcher.retire()
                del self._running[name]
        for settings in receivers:
            if settings.name not in self._running:
                self._start(settings)

    def wake(self) -> None:
        for _, dispatcher in self._running.values():
            dispatcher.wakeup.wake()

    async def drain(self) -> None:
        """Returns once each dispatcher has sent what is due."""
        self._draining.set()
        self.wake()
        await asyncio.wait(self.tasks)

    def _start(self, settings: ReceiverSettings) -> None:
        dispatcher = Dispatcher(self._runtime, settings, build_receiver(settings, self._session))
        self._running[settings.name] = settings, dispatcher
        task = self._group.create_task(dispatcher.run(self._draining))
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)
