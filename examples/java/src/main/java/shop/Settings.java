package shop;

import java.time.Duration;

/** What the environment says. Spring reads the port, in application.properties. */
record Settings(String redisUrl, String dbUrl, Duration ttl) {

	static Settings fromEnvironment() {
		require("PORT", "\\d{1,5}", "a port number");
		String redisUrl = require("REDIS_URL", "rediss?://(.*@)?[^:/@][^@]*",
				"a URL such as redis://:password@host:port");
		String dbUrl = require("DB_URL", "https?://[^:/].*", "a URL such as http://host:port");
		String seconds = require("CACHE_TTL", "(?=.*[1-9])\\d*\\.?\\d+", "a number of seconds above 0");
		return new Settings(redisUrl, dbUrl, Duration.ofMillis((long) Math.ceil(Double.parseDouble(seconds) * 1000)));
	}

	private static String require(String name, String pattern, String meaning) {
		String value = System.getenv(name);
		if (value == null || !value.matches(pattern)) {
			throw new IllegalArgumentException("Set " + name + " to " + meaning + ".");
		}
		return value;
	}

}
