// A product service with a Redis cache. Its first argument picks the defence.
import { createServer } from "node:http";
import Redis from "ioredis";
import { Shop } from "./shop.js";

const DEFENCES = {
  naive: "naive",
  mutex: "mutex",
  singleflight: "singleflight",
  jitter: "jitter",
  "null-cache": "nullCache",
};

function exit(message) {
  console.error(message);
  process.exit(2);
}

function setting(name, pattern, meaning) {
  const value = process.env[name] ?? "";
  return pattern.test(value) ? value : exit(`Set ${name} to ${meaning}.`);
}

if (!Object.hasOwn(DEFENCES, process.argv[2])) {
  exit(`The first argument must be one of: ${Object.keys(DEFENCES).join(", ")}`);
}
const defence = DEFENCES[process.argv[2]];
const port = setting("PORT", /^\d{1,5}$/, "a port number");
const redisUrl = setting("REDIS_URL", /^rediss?:\/\/(.*@)?[^:/@][^@]*$/, "a URL such as redis://:password@host:port");
const dbUrl = setting("DB_URL", /^https?:\/\/[^:/]/, "a URL such as http://host:port");
const seconds = setting("CACHE_TTL", /^(?=.*[1-9])\d*\.?\d+$/, "a number of seconds above 0");

const redis = new Redis(redisUrl, { commandTimeout: 3000 });
redis.on("error", (error) => console.error(`Redis: ${error.message}`));
const shop = new Shop(redis, dbUrl, Math.ceil(seconds * 1000));

/** Returns the status and the body. */
async function answer(request, signal) {
  const [, digits, changed] = request.url.match(/^\/product\/([^/?]+)(\/changed)?(\?|$)/) ?? [];
  if (!digits || request.method !== (changed ? "POST" : "GET")) return [404];
  if (!/^-?\d{1,18}$/.test(digits)) return [400];
  const id = BigInt(digits);
  if (changed) {
    await shop.changed(id);
    return [204];
  }
  const product = await shop[defence](id, signal);
  return product === null ? [404] : [200, product];
}

createServer(async (request, response) => {
  // The request is aborted when the shopper leaves, and after 10 s.
  const controller = new AbortController();
  const timer = setTimeout(() => controller.abort(), 10_000);
  response.on("close", () => response.writableEnded || controller.abort());
  try {
    const [status, body] = await answer(request, controller.signal);
    response.writeHead(status, { "Content-Type": "application/json" }).end(body);
  } catch (error) {
    console.error(`${request.url}: ${error.message}`);
    response.writeHead(503).end();
  } finally {
    clearTimeout(timer);
  }
}).listen(Number(port), "127.0.0.1");
