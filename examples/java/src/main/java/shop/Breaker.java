package shop;

import java.time.Duration;

import io.github.resilience4j.bulkhead.Bulkhead;
import io.github.resilience4j.bulkhead.BulkheadConfig;
import io.github.resilience4j.circuitbreaker.CircuitBreaker;
import io.github.resilience4j.circuitbreaker.CircuitBreakerConfig;

import org.springframework.cache.annotation.Cacheable;
import org.springframework.context.annotation.Primary;
import org.springframework.context.annotation.Profile;
import org.springframework.stereotype.Service;

/** Refuses a miss while the database is busy or failing. Hits are served as ever. */
@Service
@Primary
@Profile("breaker")
class Breaker implements Products {

	private final Bulkhead bulkhead = Bulkhead.of("database", BulkheadConfig.custom().maxConcurrentCalls(5).build());

	private final CircuitBreaker breaker = CircuitBreaker.of("database",
			CircuitBreakerConfig.custom()
				.slidingWindowSize(5)
				.failureRateThreshold(100)
				.waitDurationInOpenState(Duration.ofSeconds(5))
				.permittedNumberOfCallsInHalfOpenState(1)
				.build());

	private final Database database;

	Breaker(Database database) {
		this.database = database;
	}

	@Override
	@Cacheable(cacheNames = "product", unless = "#result == null")
	public String get(long id) {
		// The bulkhead is outside, so that its refusals do not count as failed queries.
		return bulkhead.executeSupplier(() -> breaker.executeSupplier(() -> database.fetch(id)));
	}

}
