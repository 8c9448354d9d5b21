package shop;

import org.redisson.api.RLock;
import org.redisson.api.RedissonClient;

import org.springframework.cache.Cache;
import org.springframework.context.annotation.Primary;
import org.springframework.context.annotation.Profile;
import org.springframework.stereotype.Service;

/**
 * FLAWED, do not copy. With no lease, Redisson's watchdog keeps renewing the lock, so a
 * killed holder blocks everyone for up to the watchdog's timeout. That is 30 s, unless
 * {@code --watchdog=5s} sets another.
 */
@Service
@Primary
@Profile("flawed-watchdog")
record FlawedWatchdog(Cache cache, CacheAside cacheAside, RedissonClient redisson) implements Products {

	@Override
	public String get(long id) throws InterruptedException {
		String cached = cache.get(id, String.class);
		if (cached != null) {
			return cached;
		}
		RLock lock = redisson.getLock("lock:" + id);
		lock.lockInterruptibly();
		try {
			return cacheAside.get(id);
		}
		finally {
			lock.unlock();
		}
	}

}
