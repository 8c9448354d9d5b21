package shop;

import java.time.Duration;
import java.util.concurrent.Executors;

import com.github.benmanes.caffeine.cache.AsyncLoadingCache;
import com.github.benmanes.caffeine.cache.Caffeine;

import org.springframework.cache.Cache;
import org.springframework.context.annotation.Primary;
import org.springframework.context.annotation.Profile;
import org.springframework.stereotype.Service;

/** The requests of one process share one load of a product. */
@Service
@Primary
@Profile("singleflight")
class Singleflight implements Products {

	private final Cache cache;

	private final AsyncLoadingCache<Long, String> flights;

	Singleflight(Cache cache, CacheAside cacheAside) {
		this.cache = cache;
		// An entry lasts only while it loads. A synchronous Caffeine cache would hand a
		// failure to one caller, and let the waiters query in turn. The default executor
		// has too few threads for loads that block.
		this.flights = Caffeine.newBuilder()
			.expireAfterWrite(Duration.ZERO)
			.executor(Executors.newCachedThreadPool())
			.buildAsync(cacheAside::get);
	}

	@Override
	public String get(long id) {
		String cached = cache.get(id, String.class);
		return (cached != null) ? cached : flights.get(id).join();
	}

}
