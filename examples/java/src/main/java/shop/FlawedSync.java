package shop;

import org.springframework.cache.annotation.Cacheable;
import org.springframework.context.annotation.Primary;
import org.springframework.context.annotation.Profile;
import org.springframework.stereotype.Service;

/**
 * FLAWED, do not copy. {@code sync = true} only asks the cache to hold the other callers
 * back, and Spring Data Redis's default writer does not.
 */
@Service
@Primary
@Profile("flawed-sync")
class FlawedSync implements Products {

	private final Database database;

	FlawedSync(Database database) {
		this.database = database;
	}

	@Override
	@Cacheable(cacheNames = "product", sync = true)
	public String get(long id) {
		return database.fetch(id);
	}

}
