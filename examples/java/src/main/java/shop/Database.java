package shop;

import java.time.Duration;

import org.springframework.http.client.SimpleClientHttpRequestFactory;
import org.springframework.stereotype.Component;
import org.springframework.web.client.HttpClientErrorException;
import org.springframework.web.client.RestClient;

/** The course's database, which answers over HTTP. Yours would run SQL here. */
@Component
class Database {

	private final RestClient client;

	Database(Settings settings) {
		var requests = new SimpleClientHttpRequestFactory();
		requests.setConnectTimeout(Duration.ofSeconds(10));
		requests.setReadTimeout(Duration.ofSeconds(10));
		client = RestClient.builder().requestFactory(requests).baseUrl(settings.dbUrl()).build();
	}

	/** Returns null only if there is no such product. A failed query throws. */
	String fetch(long id) {
		try {
			return client.get().uri("/product/{id}", id).retrieve().body(String.class);
		}
		catch (HttpClientErrorException.NotFound ex) {
			return null;
		}
	}

}
