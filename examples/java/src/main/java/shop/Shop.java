package shop;

import java.util.List;

import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.boot.builder.SpringApplicationBuilder;

/** A product service with a Redis cache. Each defence is a Spring profile. */
@SpringBootApplication(proxyBeanMethods = false)
public class Shop {

	private static final List<String> DEFENCES = List.of("naive", "mutex", "singleflight", "jitter", "null-cache",
			"breaker", "flawed-sync", "flawed-watchdog", "flawed-read-once");

	public static void main(String[] args) {
		Settings settings;
		try {
			if (args.length == 0 || !DEFENCES.contains(args[0])) {
				throw new IllegalArgumentException("The first argument must be one of: " + String.join(", ", DEFENCES));
			}
			settings = Settings.fromEnvironment();
		}
		catch (IllegalArgumentException ex) {
			System.err.println(ex.getMessage());
			System.exit(2);
			return;
		}
		new SpringApplicationBuilder(Shop.class).profiles(args[0])
			.initializers(context -> context.getBeanFactory().registerSingleton("settings", settings))
			.run(args);
	}

}
