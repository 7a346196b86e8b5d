"""asyncua as its examples use it: a handler that is called for each notification."""

import asyncio
import sys
import time

from asyncua import Client, ua


class Handler:
    count = 0

    def datachange_notification(self, node: object, value: object, data: object) -> None:
        self.count += 1


async def main(url: str, tags: int) -> None:
    handler = Handler()
    async with Client(url, timeout=60) as client:
        index = await client.get_namespace_index("urn:plant")
        nodes = [client.get_node(ua.NodeId(10000 + i, index)) for i in range(tags)]
        subscription = await client.create_subscription(500, handler)
        for start in range(0, tags, 100):
            chunk = nodes[start : start + 100]
            await subscription.subscribe_data_change_many(
                chunk, queuesize=6000, sampling_interval=0
            )
        while True:
            await asyncio.sleep(0.25)
            print("counted", handler.count, time.process_time(), flush=True)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], int(sys.argv[2])))
