package shop;

import java.util.concurrent.TimeUnit;

import org.redisson.api.RLock;
import org.redisson.api.RedissonClient;

import org.springframework.cache.Cache;
import org.springframework.context.annotation.Primary;
import org.springframework.context.annotation.Profile;
import org.springframework.stereotype.Service;

/** One request over all processes loads a product, under a lock in Redis. */
@Service
@Primary
@Profile("mutex")
record Mutex(Cache cache, CacheAside cacheAside, RedissonClient redisson) implements Products {

	@Override
	public String get(long id) throws InterruptedException {
		String cached = cache.get(id, String.class);
		if (cached != null) {
			return cached;
		}
		RLock lock = redisson.getLock("lock:" + id);
		// Wait for up to 10 s, and take a lease of 2 s. The unit is that of both.
		if (!lock.tryLock(10, 2, TimeUnit.SECONDS)) {
			throw new IllegalStateException("Timed out waiting for " + lock.getName());
		}
		try {
			// This looks again, since the last holder may have loaded the product.
			return cacheAside.get(id);
		}
		finally {
			release(lock);
		}
	}

	private static void release(RLock lock) {
		try {
			lock.unlock();
		}
		catch (IllegalMonitorStateException ex) {
			// The lease ran out. Redisson leaves the next holder's lock alone.
		}
	}

}
