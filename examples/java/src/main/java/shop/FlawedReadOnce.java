package shop;

import java.util.concurrent.TimeUnit;

import org.redisson.api.RLock;
import org.redisson.api.RedissonClient;

import org.springframework.cache.Cache;
import org.springframework.context.annotation.Primary;
import org.springframework.context.annotation.Profile;
import org.springframework.stereotype.Service;

/**
 * FLAWED, do not copy. A waiter sleeps, reads the cache once and returns what it finds.
 * If the load is not over by then, it says that the product does not exist.
 */
@Service
@Primary
@Profile("flawed-read-once")
record FlawedReadOnce(Cache cache, CacheAside cacheAside, RedissonClient redisson) implements Products {

	@Override
	public String get(long id) throws InterruptedException {
		String cached = cache.get(id, String.class);
		if (cached != null) {
			return cached;
		}
		RLock lock = redisson.getLock("lock:" + id);
		if (!lock.tryLock(0, 2, TimeUnit.SECONDS)) {
			Thread.sleep(50);
			return cache.get(id, String.class);
		}
		try {
			return cacheAside.get(id);
		}
		finally {
			lock.unlock();
		}
	}

}
