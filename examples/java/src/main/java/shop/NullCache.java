package shop;

import org.springframework.cache.annotation.Cacheable;
import org.springframework.context.annotation.Primary;
import org.springframework.context.annotation.Profile;
import org.springframework.stereotype.Service;

/** With no {@code unless}, Spring also caches a null. It never caches an exception. */
@Service
@Primary
@Profile("null-cache")
class NullCache implements Products {

	private final Database database;

	NullCache(Database database) {
		this.database = database;
	}

	@Override
	@Cacheable("product")
	public String get(long id) {
		return database.fetch(id);
	}

}
