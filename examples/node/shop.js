import { randomInt, randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";

const LEASE_MS = 2000; // longer than a query, and short enough to wait out
const PAUSE_MS = 50; // between a waiter's tries

// Deletes a lock only if it still holds our token, in one step.
const RELEASE = `if redis.call("GET", KEYS[1]) == ARGV[1] then return redis.call("DEL", KEYS[1]) end return 0`;

const key = (id) => `product:${id}`;

/** Each defence returns the product as JSON, or null if there is no such product. */
export class Shop {
  #flights = new Map();

  constructor(redis, dbUrl, ttlMs) {
    this.redis = redis;
    this.dbUrl = dbUrl;
    this.ttlMs = ttlMs;
  }

  /** Runs a query for every request that misses. */
  async naive(id, signal) {
    return this.#cacheAside(id, signal, this.ttlMs);
  }

  /** Adds up to a sixth to each TTL, so that products loaded together expire apart. */
  async jitter(id, signal) {
    return this.#cacheAside(id, signal, this.ttlMs + randomInt(Math.ceil(this.ttlMs / 6)));
  }

  /** Also remembers, as an empty value, that a product does not exist. A failed query throws, and leaves nothing. */
  async nullCache(id, signal) {
    const cached = await this.redis.get(key(id));
    if (cached !== null) return cached || null;
    const product = await this.#fetch(id, signal);
    await this.redis.set(key(id), product ?? "", "PX", this.ttlMs);
    return product;
  }

  /** The requests of one process share one load of a product. */
  async singleflight(id) {
    const cached = await this.redis.get(key(id));
    if (cached !== null) return cached;
    if (!this.#flights.has(id)) {
      // The load belongs to all who wait for it, so it takes no caller's signal.
      // It looks again, since another load may have ended after our miss.
      const flight = this.naive(id, AbortSignal.timeout(10_000)).finally(() => this.#flights.delete(id));
      this.#flights.set(id, flight);
    }
    return this.#flights.get(id);
  }

  /** One request over all processes loads a product, under a lock in Redis. */
  async mutex(id, signal) {
    const lock = `lock:${id}`;
    const token = randomUUID();
    while (true) {
      const cached = await this.redis.get(key(id));
      if (cached !== null) return cached;
      if (await this.redis.set(lock, token, "PX", LEASE_MS, "NX")) {
        try {
          return await this.naive(id, signal); // looks again, since the last holder may have loaded it
        } finally {
          await this.redis.eval(RELEASE, 1, lock, token);
        }
      }
      await sleep(PAUSE_MS, undefined, { signal });
    }
  }

  /** Drops the cached copy. */
  async changed(id) {
    await this.redis.del(key(id));
  }

  async #cacheAside(id, signal, ttlMs) {
    const cached = await this.redis.get(key(id));
    if (cached !== null) return cached;
    const product = await this.#fetch(id, signal);
    if (product !== null) await this.redis.set(key(id), product, "PX", ttlMs);
    return product;
  }

  /** Asks the course's database, which answers over HTTP. Yours would run SQL here. */
  async #fetch(id, signal) {
    const response = await fetch(`${this.dbUrl}/product/${id}`, { signal });
    const body = await response.text();
    if (response.status === 404) return null;
    if (!response.ok) throw new Error(`the query failed: ${response.status}`);
    return body;
  }
}
