"""Loaded by services under test. The mock cluster refuses a follower that syncs after its
group's leader, which Kafka allows, so the leader is made to wait."""

import asyncio

from aiokafka.consumer.group_coordinator import GroupCoordinator

assign = GroupCoordinator._perform_assignment


async def assign_after_the_followers(self, *args):
    await asyncio.sleep(0.5)
    return await assign(self, *args)


GroupCoordinator._perform_assignment = assign_after_the_followers
