package shop;

import java.time.Duration;
import java.util.concurrent.ThreadLocalRandom;

import io.lettuce.core.resource.Delay;
import org.redisson.Redisson;
import org.redisson.api.RedissonClient;
import org.redisson.config.Config;

import org.springframework.beans.factory.annotation.Value;
import org.springframework.boot.data.redis.autoconfigure.ClientResourcesBuilderCustomizer;
import org.springframework.cache.Cache;
import org.springframework.cache.CacheManager;
import org.springframework.cache.annotation.EnableCaching;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.context.annotation.Lazy;
import org.springframework.context.annotation.Profile;
import org.springframework.data.redis.cache.RedisCacheConfiguration;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.data.redis.cache.RedisCacheWriter;
import org.springframework.data.redis.cache.RedisCacheWriter.TtlFunction;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.serializer.RedisSerializationContext.SerializationPair;
import org.springframework.data.redis.serializer.RedisSerializer;

/** Spring Data Redis keeps the cache, and Redisson the locks. */
@Configuration(proxyBeanMethods = false)
@EnableCaching
class RedisConfiguration {

	@Bean
	@Profile("!jitter")
	TtlFunction fixedTtl(Settings settings) {
		return TtlFunction.just(settings.ttl());
	}

	/** Adds up to a sixth, drawn anew for each write and in milliseconds. */
	@Bean
	@Profile("jitter")
	TtlFunction jitteredTtl(Settings settings) {
		Duration ttl = settings.ttl();
		return (key, value) -> ttl.plusMillis(ThreadLocalRandom.current().nextLong(ttl.toMillis() / 6 + 1));
	}

	@Bean
	CacheManager cacheManager(RedisConnectionFactory connections, TtlFunction ttl) {
		// By default a put returns before Redis has the value, so a lock could be freed
		// too early.
		var writer = RedisCacheWriter.create(connections, options -> options.immediateWrites());
		var defaults = RedisCacheConfiguration.defaultCacheConfig()
			.entryTtl(ttl)
			.serializeValuesWith(SerializationPair.fromSerializer(RedisSerializer.string()));
		return RedisCacheManager.builder(writer).cacheDefaults(defaults).build();
	}

	@Bean
	Cache productCache(CacheManager caches) {
		return caches.getCache("product");
	}

	/** By default the pause between attempts grows to 30 s, and outlasts the outage. */
	@Bean
	ClientResourcesBuilderCustomizer reconnectSoon() {
		return resources -> resources.reconnectDelay(Delay.constant(Duration.ofMillis(500)));
	}

	@Bean(destroyMethod = "shutdown")
	@Lazy
	RedissonClient redisson(Settings settings, @Value("${watchdog:30s}") Duration watchdog) {
		var config = new Config().setLazyInitialization(true).setLockWatchdogTimeout(watchdog.toMillis());
		config.useSingleServer().setAddress(settings.redisUrl()).setConnectionMinimumIdleSize(2);
		return Redisson.create(config);
	}

}
