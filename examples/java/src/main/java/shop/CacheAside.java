package shop;

import org.springframework.cache.annotation.Cacheable;
import org.springframework.stereotype.Service;

/** The naive form: every request that misses runs a query. The defences wrap it. */
@Service
class CacheAside implements Products {

	private final Database database;

	CacheAside(Database database) {
		this.database = database;
	}

	@Override
	@Cacheable(cacheNames = "product", unless = "#result == null")
	public String get(long id) {
		return database.fetch(id);
	}

}
